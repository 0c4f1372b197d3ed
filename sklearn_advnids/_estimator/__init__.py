"""What every estimator needs: labels, seeds, wrappers, warnings and compilation."""
