"""Steps that choose, order, group or hold elements."""
