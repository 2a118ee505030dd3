"""Where bytes lie: on a disk, in a bucket, on the web, or inside an archive in any of these. An address is a string."""
