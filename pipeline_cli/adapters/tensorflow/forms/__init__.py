"""Steps as TensorFlow ops, for an exported model and for the model's device. A test holds each to its kernel."""

from pipeline_cli.adapters.tensorflow.forms.decoding import DECODING_FORMS
from pipeline_cli.adapters.tensorflow.forms.table_steps import TABLE_FORMS

FORMS = [*DECODING_FORMS, *TABLE_FORMS]
