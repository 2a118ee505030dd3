from pipeline_cli.steps.formats.base import all_formats

FORMATS = all_formats()
