"""How `pipe init --forecast` finds the time, the series and the layout of a table."""
