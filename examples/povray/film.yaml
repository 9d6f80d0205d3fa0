# Render an animation in chunks, grade each frame as soon as its chunk is done, and make a film.
params:
  scene: {type: file, default: /usr/share/doc/povray/examples/animations/camera2/camera2.pov}
  frames: {type: int, default: 24, min: 10, max: 99, help: POV-Ray pads its numbers to this width}
  width: {type: int, default: 320, min: 16}
  height: {type: int, default: 240, min: 16}
defaults: {retries: 1}
steps:
  render:
    each: {range: "1-{frames}", chunk: 4}
    outputs: ["frames/f{i:02d}.png"]
    run: [povray, "+I{scene}", +Oframes/f.png, "+W{width}", "+H{height}", +A0.2, -D, "+WT{cpus}",
          +KFI1, "+KFF{frames}", +KC, "+SF{first}", "+EF{last}"]
  grade:
    each: {range: "1-{frames}"}
    inputs: ["frames/f{i:02d}.png"]
    outputs: ["graded/f{i:02d}.png"]
    run: ffmpeg -v error -i {inputs} -vf vignette {outputs}
  film:
    inputs: ["graded/*.png"]
    outputs: [film.mp4]
    run: cat {inputs} | ffmpeg -v error -f image2pipe -framerate 12 -i - -pix_fmt yuv420p film.mp4
