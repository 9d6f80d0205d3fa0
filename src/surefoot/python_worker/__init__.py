"""The program that runs Python function calls on a node.

It runs in the user's interpreter, where Surefoot may not be installed, as the package
`surefoot_python_worker`. So these modules use relative imports, and need only the standard library
and cloudpickle.
"""
