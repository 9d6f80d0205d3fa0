"""Fit a polynomial to noisy points of a sine wave, by stochastic gradient descent."""

import argparse
import json
import math
import os
import random

Point = tuple[float, float]


def make_points(name: str) -> list[Point]:
    """Return the set of points with this name. It is the same in every run."""
    generator = random.Random(name)
    xs = [generator.uniform(-1, 1) for _ in range(40)]
    return [(x, math.sin(3 * x) + generator.gauss(0, 0.1)) for x in xs]


def predict(weights: list[float], x: float) -> float:
    return sum(weight * x**power for power, weight in enumerate(weights))


def measure_loss(weights: list[float], points: list[Point]) -> float:
    errors = [predict(weights, x) - y for x, y in points]
    return sum(error * error for error in errors) / len(points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, required=True)
    parser.add_argument("--degree", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--measure-on", choices=["validation", "test"], default="validation")
    parser.add_argument("--output", required=True)
    options = parser.parse_args()

    training, held_out = make_points("training"), make_points(options.measure_on)
    weights = [0.0] * (options.degree + 1)
    loss = measure_loss(weights, held_out)
    # Surefoot shows the latest values while the job runs, so each line is flushed.
    with open(os.environ.get("SUREFOOT_RETURN", os.devnull), "a", buffering=1) as returns:
        for epoch in range(1, options.epochs + 1):
            for x, y in training:
                step = options.rate * (predict(weights, x) - y)
                weights = [weight - step * x**power for power, weight in enumerate(weights)]
            loss = measure_loss(weights, held_out)
            print(f"loss={loss:.6g}\nprogress={epoch / options.epochs}", file=returns)

    model = {"rate": options.rate, "degree": options.degree, "loss": loss, "weights": weights}
    with open(options.output, "w") as file:
        json.dump(model, file)


if __name__ == "__main__":
    main()
