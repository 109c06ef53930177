"""The arguments, model and dataset that a notebook's code states."""

import pytest

import logexport
from support.printing import Plan, cell, html_table, notebook

TRAINS = "args = TrainingArguments(learning_rate=rate)\nTrainer(model, args).train()"


@pytest.fixture
def params(tmp_path):
    """Of the run that the last cell shows. A cell is its code, or its code and its turn."""

    def params(*cells, below=()):
        def made(code, **outputs):
            source, turn = (code, None) if isinstance(code, str) else code
            return cell(source, **outputs) | {"execution_count": turn}

        trained = made(cells[-1], html=html_table(Plan()))
        text = notebook(*map(made, cells[:-1]), trained, *map(made, below))
        (tmp_path / "a.ipynb").write_text(text)
        [run] = logexport.load(tmp_path / "a.ipynb")
        return run.params

    return params


@pytest.mark.parametrize(
    "code",
    [
        "rate = 0.5",
        "rate: float = 0.5  # noqa\n!pip install x",
        "first = 0.5\nrate = first",
        "rate = 0.1\nrate = 0.5",
        "class CFG:\n    lr = 0.5\nrate = CFG.lr",
        "cfg = {'lr': 0.5, 'other': f()}\nrate = cfg['lr']",
        "cfg = dict(lr=0.5)\nrate = cfg['lr']",
        "rate = 0.5\ndef f(rate):\n    rate = 0.1",
        "if __name__ == '__main__':\n    rate = 0.5",
    ],
)
def test_a_name_stands_for_its_literal(params, code):
    assert params(code, TRAINS)["learning_rate"] == 0.5


@pytest.mark.parametrize(
    "code",
    [
        "rate = 0.5\nrate = f()",
        "rate = 0.5\nrate /= 2",
        "rate = 0.5\nif x:\n    rate = 0.1",
        "rate = 0.5\nfor rate in rates:\n    pass",
        "rate = 0.5\nrate, other = f()",
        "rate = 0.5\ntry:\n    rate = 0.1\nexcept E:\n    pass",
        "rate = 0.5\nfrom config import rate",
        "rate = 0.5\ndef f():\n    global rate\n    rate = 0.1\nf()",
        "cfg = {'lr': 0.5}\ncfg.update(other)\nrate = cfg['lr']",
        "cfg = {'lr': 0.5}\ncfg['lr'] = f()\nrate = cfg['lr']",
        "rate = 0x" + "f" * 5000,
        "rate = [1, 1]\n" + "rate = [rate, rate]\n" * 60,
    ],
    ids=range(12),
)
def test_a_value_that_may_have_changed_is_left_out(params, code):
    assert "learning_rate" not in params(code, TRAINS)


def test_a_cell_that_ran_out_of_turn_leaves_its_names_unknown(params):
    assert params(("rate = 0.5", 1), (TRAINS, 3), below=[("rate = 0.1", 4)])["learning_rate"] == 0.5
    assert "learning_rate" not in params(("rate = 0.5", 4), (TRAINS, 3))
    assert "learning_rate" not in params(("rate = 0.5", 1), (TRAINS, 3), below=[("rate = 0.1", 2)])


def test_a_function_reads_its_own_names_and_only_constant_globals(params):
    making = "def make(seed):\n    return TrainingArguments(learning_rate=rate, seed=seed)"
    trains = "Trainer(args=make(2)).train()"
    found = params("rate = 0.5\nseed = 1", making, trains)
    assert (found["learning_rate"], found.get("seed")) == (0.5, None)
    assert "learning_rate" not in params("rate = 0.5", making, "rate = 0.1", trains)
    assert "learning_rate" not in params(f"rate = 0.5\n{making}\nrate = 0.1", trains)


def test_arguments_that_are_changed_after_they_are_made(params):
    found = params(
        "given = dict(learning_rate=0.5, seed=3)\nargs = SFTConfig(**given)",
        "trainer = SFTTrainer('acme/tiny', args=args)\nargs.learning_rate = f()",
        "trainer.train()",
    )
    assert (found.get("learning_rate"), found["seed"], found["model"]) == (None, 3, "acme/tiny")


def test_the_model_and_the_dataset_are_those_that_the_trainer_was_given(params):
    found = params(
        "net, tok = FastModel.from_pretrained(model_name='acme/tiny')\nnet = add_adapter(net)",
        "model = AutoModel.from_pretrained('acme/judge')\nt = AutoTokenizer.from_pretrained('x')",
        "rows = load_dataset('acme/rows').map(t)\nheld_out = load_dataset('acme/test')",
        "GRPOTrainer(model=net, train_dataset=rows['train'], eval_dataset=held_out).train()",
    )
    assert (found["model"], found["dataset"]) == ("acme/tiny", "acme/rows")


def test_one_of_two_models_is_left_out(params):
    choice = "if x:\n    net = A.from_pretrained('a/b')\nelse:\n    net = A.from_pretrained('c/d')"
    assert "model" not in params(choice, "Trainer(net).train()")


def test_a_function_loads_what_its_caller_names(params):
    found = params(
        "def load(name, bits=4):\n    return Auto.from_pretrained(name).to('cuda'), Tok(name)",
        "def rows(split):\n    return Dataset.from_pandas(load_dataset('acme/rows').to_pandas())",
        "other, _ = load('acme/judge')\nnet, _ = load(name='acme/tiny')",
        "Trainer(net, train_dataset=rows('train')).train()",
    )
    assert (found["model"], found["dataset"]) == ("acme/tiny", "acme/rows")
