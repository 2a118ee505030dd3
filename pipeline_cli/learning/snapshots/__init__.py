"""What is saved of a spec and its data, in locks and run folders, and how two such states differ.

Limits:

- A lock cannot see an array that a data set gives differently at each reading, and warns of it. An audit does not open
  the files that a data set names.
- The parts of a mix are not compared by their masks, or by paths that only a function gives. `pipe audit` finds such
  copies.
"""
