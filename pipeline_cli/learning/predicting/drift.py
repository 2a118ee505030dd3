# TEMP
from pipeline_cli.learning.runs import training_profile


class TrainingProfile:
    @staticmethod
    def of(table, names, categories, time_steps=None):
        return training_profile.TrainingProfile.of(table, names, categories, {"time_steps": time_steps or {}})
