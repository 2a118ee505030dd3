"""The sources that read tables share these rules for types, and for the new data of a run.

Parquet, TFRecord and NumPy keep their own types, except that integers with missing values become floats, and booleans
with missing values become text. Lists of one length become a tensor, and lists that vary need `pad_shapes` to be
batched. [`csv`](sources.md#csv) says how cells of text are typed.

### New data for a run

`predict` and `evaluate` read amounts as training did, and give booleans the run's spelling, from a table of any format.
A missing value in a column that had none is accepted with a notice:

- A number is NaN, which `fill` replaces. A step that needs whole numbers makes it a bad record.
- Text is `""`, an unseen value.
- A boolean is the commoner value in training, or false if the run fitted nothing on the column.
- A record with no target is left out of the scores.

Numbers may come as text. A code that was text in training may come as a number, as it does from pandas and
spreadsheets, so 7 and 7.0 are the run's `007`. That is an error only if the run has two codes for the number, such as
`7` and `07`. A forecast's input must have the time step of training.

New data may lack the footer of `skip_footer: N`. So one of its last N rows is left out only if it cannot be a record:
it looks like totals, is ragged, is a note in the first cell alone, or has words where the run needs numbers. A notice
lists those lines.

New data is never copied into the store or a temporary folder. A large table or archive is unpacked into a file with no
name, which goes when the process ends.
"""
