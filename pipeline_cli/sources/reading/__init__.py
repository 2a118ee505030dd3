"""What several sources share in turning files into columns."""
