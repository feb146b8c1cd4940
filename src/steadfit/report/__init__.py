"""Self-contained HTML pages and the Markdown summary."""
