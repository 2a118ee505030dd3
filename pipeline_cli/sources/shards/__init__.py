"""The shards that `pipe write` makes: their index file, their three formats, and the source that reads them back."""
