"""What the commands print: progress, tables, summaries and errors."""
