"""A small file of free answers, and a back end that writes by a rule."""

from helpers.support import StandIn, write_csv

WORDS = {f"word{n}": f"Answer {n}" for n in range(60)}


def free_answers(folder):
    """The settings of a `custom` task whose answers are free."""
    path = write_csv(folder / "words.csv", [("text", "label"), *WORDS.items()])
    return {"icl_data": path, "icl_answers": "free"}


class Writer(StandIn):
    """Replies to each instance by `write`, and keeps the arguments that it was sent."""

    def __init__(self, tokenizer, write):
        super().__init__(tokenizer)
        self.write, self.asked = write, []

    def generate_until(self, requests):
        self.asked += [request.args for request in requests]
        return [self.write(request) for request in requests]

    def chat_template(self, chat_template=False):
        return ""

    def apply_chat_template(self, chat_history, add_generation_prompt=True):
        turns = "".join(f"<{turn['role']}>{turn['content']}</>" for turn in chat_history)
        return turns + "<assistant>\n" * add_generation_prompt
