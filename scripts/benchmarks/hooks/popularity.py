"""A pipelet that both sides of the race run."""


class Popularity:
    def __init__(self, config):
        self.threshold = config["threshold"]

    def consume(self, item):
        is_popular = item["keywords"]["views"][0] > self.threshold
        item["keywords"]["popularity"] = ["high" if is_popular else "low"]
        return item
