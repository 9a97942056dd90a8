"""Ways to look into the result of a crosscheck."""


def table(comparison, name):
    return [check for check in comparison.checks if check.table == name]


def worst(comparison, name, column):
    return max(check.errors[column] for check in table(comparison, name) if column in check.errors)
