"""Measures of how unlike known traffic a row is: one kind of evidence a file."""
