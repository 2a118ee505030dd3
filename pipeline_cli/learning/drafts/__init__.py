"""What `pipe init` shares with each kind of data: the draft of a spec, and the layouts that fill it."""
