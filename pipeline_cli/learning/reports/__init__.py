"""Makes a run's report.html, and the previews and charts that `pipe view`, `inspect` and notebooks share."""
