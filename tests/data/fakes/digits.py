"""The digits come with scikit-learn, so there are no files to write, break or change."""

CONFIG = "digits_did"
ESSENTIAL = change_test = None


def write(root):
    return {"sweep.method": "", "sweep.seed": ""}
