"""What each sensor calls its columns, and what its labels mean."""
