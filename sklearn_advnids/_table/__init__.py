"""What X is: its columns, cells and rows, and their validation."""
