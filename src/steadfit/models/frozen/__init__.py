"""Published networks that stay frozen, and the small heads that turn a table's texts and images into scores."""
