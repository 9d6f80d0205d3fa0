"""The files that publishing has moved aside in a project."""


def kept(project):
    """Return the text of each file, by the path that the file had in the project."""
    files = (path for path in project.glob(".surefoot/replaced/*/**/*") if path.is_file())
    return {"/".join(path.relative_to(project).parts[3:]): path.read_text() for path in files}
