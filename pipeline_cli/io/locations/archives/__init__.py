"""A zip or tar file is read as a folder. Nothing is ever written under a member's name, or unpacked beside the data.

An archive that holds one table is that table. A tar file is indexed once, and a compressed one is kept unpacked in the
store.

A member or link that leads out of its archive, an encrypted member, and an archive that is cut short are the error
`bad-archive`. An archive, a compressed file or an `.npz` that [expands too far](../limits.md) is refused. A single
damaged member of a zip is a bad record.
"""
