# Try random settings for a model, pick those with the lowest validation loss, and test them.
#
#   surefoot run sweep.yaml -C ~/sweep                  (make the directory first)
#   surefoot jobs last/trial --sort returns.loss
#   surefoot run sweep.yaml -C ~/sweep -p trials=24     (only the new trials run)
params:
  trials: {type: int, default: 16, min: 1, help: How many settings to try}
  seed: {type: int, default: 1}

steps:
  trial:
    each:
      sample:
        n: "{trials}"
        seed: "{seed}"
        log_uniform: {rate: [0.001, 1]}
        integer: {degree: [1, 9]}
    outputs: [{path: "trials/{degree}_{rate}.json", publish: false}]
    run: python3 {here}/fit.py --rate {rate} --degree {degree} --output {outputs}

  # The pattern passes over a trial that you stop with `surefoot omit`.
  pick:
    inputs: ["trials/*.json"]
    outputs: [best.json]
    run: python3 {here}/pick.py {inputs} > {outputs}

  # The best settings are trained for longer, and measured on points that no trial has seen.
  final:
    outputs: [model.json]
    run: |
      python3 {here}/fit.py --rate {returns.pick.rate} --degree {returns.pick.degree} \
        --epochs 400 --measure-on test --output {outputs}
