"""The `excel` source, which turns a sheet into CSV text and gives that to the CSV reader."""
