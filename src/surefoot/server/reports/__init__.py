"""The summaries from which the dashboard and reports are drawn."""
