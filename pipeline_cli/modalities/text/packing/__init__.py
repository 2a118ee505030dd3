"""How `pack` keeps tokens, arranges them in rows, and reads those."""
