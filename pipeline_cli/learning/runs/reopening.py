# TEMP
def engine_as_in_run(spec, folder):
    return folder.engine_as_trained(spec)


def as_in_run(planner, folder):
    return folder.planner_as_trained(planner)
