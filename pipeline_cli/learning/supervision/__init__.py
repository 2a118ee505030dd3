"""What training needs of the records: features, targets and baselines."""
