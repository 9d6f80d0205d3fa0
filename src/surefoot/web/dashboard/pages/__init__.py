"""The pages that list and show batches, jobs, results, nodes, projects and forms."""
