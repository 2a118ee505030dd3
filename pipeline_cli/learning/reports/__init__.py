"""Shows data and results to people: a run's report.html, and the previews that `pipe inspect` shares with it."""
