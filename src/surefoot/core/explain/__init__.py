"""Write the explanations that `surefoot why` prints."""
