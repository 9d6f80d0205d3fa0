# Which modules does a body of Python code import most?
params:
  top: {type: int, default: 5, min: 1, help: How many to list}
steps:
  scan:
    each: {glob: "src/*.py"}
    inputs: [scan.py, "{path}"]
    outputs: ["imports/{path.stem}.txt"]
    run: python3 scan.py {path} > {outputs}
  rank:
    inputs: {script: rank.py, lists: "imports/*.txt"}
    outputs: [top.txt]
    run: python3 rank.py {top} {inputs.lists} > top.txt
