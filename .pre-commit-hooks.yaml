- id: pipe-validate
  name: pipe validate
  description: Check pipe specs for mistakes, without their data.
  entry: pipe validate --no-data --strict --specs-only
  language: python
  files: (^|/)(pipe|[^/]*\.pipe|configs/[^/]*)\.ya?ml$
  require_serial: true
