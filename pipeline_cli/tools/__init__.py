"""What the commands do, apart from parsing and printing: a module or a package for each, such as `audit`."""
