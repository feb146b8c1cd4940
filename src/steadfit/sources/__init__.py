"""Every reader of a file or folder, and every guess about one."""
