"""The formats that `decode` reads for any kind of data, and the base class of all formats."""
