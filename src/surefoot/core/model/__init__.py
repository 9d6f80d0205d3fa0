"""The live state that decisions are made on: jobs, nodes, pools and projects."""
