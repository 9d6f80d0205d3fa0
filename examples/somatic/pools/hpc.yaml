# The pool that the `cluster` profile uses. Change it for your site, and run: surefoot pool apply hpc.yaml
name: hpc
engine: slurm
node: {cpus: 4, memory: 3G, lifetime: 2h}
scale: {max: 2}
slurm: {partition: main}
