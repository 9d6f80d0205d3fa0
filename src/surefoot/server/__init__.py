"""The one writer: it turns requests and reports into commits, then into effects and answers."""
