"""Reading CSV files: their layout, their blocks of rows, and the types of their cells."""
