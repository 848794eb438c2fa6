import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpualert import redact
from gpualert.redact import MASK, Redactor

# Joined here, so that no scanner takes this file for a leak.
BODY = "q7Zk2LmX9pRt4Vb8Nc3Hd6Js1Wf5Yg0A"
SHAPED = [
    *(prefix + BODY for prefix in ["hf_", "sk-", "sk-proj-", "sk-ant-", "ghp_", "github_pat_"]),
    *(prefix + BODY for prefix in ["glpat-", "xoxb-", "AIza", "wandb_v1_", "nvapi-"]),
    "AKIA" + BODY[:16].upper(),
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]


@pytest.mark.parametrize("token", SHAPED)
def test_a_vendors_token_is_masked_wherever_it_stands(token):
    assert Redactor()(f"401 for ({token}), retrying") == f"401 for ({MASK}), retrying"


@pytest.mark.parametrize(
    "template",
    [
        "password=@",
        "DB_PASS=@ next",
        "export WANDB_API_KEY=@",
        "MY_SERVICE_KEY=@",
        "aws_secret_access_key = @",
        "--token @ --lr 3",
        "--hf-token=@",
        "['train.py', '--api-key', '@']",
        "Namespace(hub_token='@', seed=1)",
        '{"clientSecret":"@","x":1}',
        '"{\\"password\\": \\"@\\"}"',
        "os.environ['HF_TOKEN'] = '@'",
        "  api_key: @",
        "wandb.login(key='x', apikey='@')",
        "Authorization: Bearer @",
        "postgres://ada:@@db.example.org/x",
        "https://example.org/f?a=1&sig=@&b=2",
        "https://example.org/f?access_token=@&b=2",
        "curl -s -u ada:@ https://example.org",
    ],
)
def test_a_named_secret_is_masked_and_nothing_else(template):
    assert Redactor()(template.replace("@", "s3cr3tV4lue", 1)) == template.replace("@", MASK, 1)


@pytest.mark.parametrize(
    "innocent",
    [
        "max_tokens=512 max_new_tokens: 64 --num-tokens 100000000",
        "tokenizer=meta-llama/Llama-3-8B --tokenizer_name bert-base-uncased",
        "eos_token='</s>', pad_token: [PAD], bos_token_id=1, mask_token=extra_id_0",
        "use_auth_token=True hub_token=None push_to_hub_token=<PUSH_TO_HUB_TOKEN>",
        "ms/token: 12.5, time_per_token=0.0312, token: hello",
        "login(token=args.hf_token, password=os.environ['PW'])",
        "KeyError: 'labels'; key=input_ids sort_key=length missing key: encoder.weight",
        "forward pass: 0.31s, first_pass=done",
        "PWD=/home/ada --password-file /run/pw --token --verbose",
        "task-specific-finetuning-of-large-models disk-usage hf_hub_download",
        "commit 3f2a9c1d07e5b6a4c8d9e0f1a2b3c4d5e6f7a8b9 tcp://node01:29500 ssh://git@host/x",
        "usage: train.py [--hub_token HUB_TOKEN]; from_pretrained(name, token=token)",
        "the password is wrong; invalid token provided",
    ],
)
def test_what_only_resembles_a_secret_stays(innocent):
    assert Redactor()(innocent) == innocent


def test_colour_codes_hide_nothing():
    assert Redactor()("\x1b[33mpassword\x1b[0m=\x1b[32m'hunter22'\x1b[0m") == f"password='{MASK}'"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n"])
def test_a_private_key_is_masked_over_its_lines(newline):
    key = newline.join(["-----BEGIN RSA PRIVATE" + " KEY-----", BODY * 2, BODY * 2, "Zk2L=="])
    masked = Redactor()(f"{key}{newline}-----END RSA PRIVATE KEY-----{newline}step 1")
    assert "Zk2L" not in masked
    assert masked.endswith("step 1")


def test_secrets_of_the_command_and_environment_are_known_without_their_names(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "from-the-environment")
    monkeypatch.setenv("DB_PASSWORD", "correct horse battery")
    monkeypatch.setenv("STRATEGY_KEY", "parallel")
    redactor = redact.for_job(["x", "--password", "two words", "hub_token=abc12345"], ["mailpw"])
    said = "two words|abc12345|from-the-environment|correct horse battery|mailpw|parallel"
    assert redactor(said) == "|".join([MASK] * 5 + ["parallel"])


def test_arguments_are_masked_whole():
    command = ["x", "--password", "a'b", "--secret=two words", "--max_tokens", "512"]
    masked = ["x", "--password", MASK, f"--secret={MASK}", "--max_tokens", "512"]
    assert Redactor().mask_command(command) == masked


@pytest.mark.parametrize(
    "unit",
    ["token=", "key=<", "password='", "eyJ", "eyJaaaaaaaa-", "://a:", "curl ", "Bearer ", "a", " "],
)
def test_an_endless_line_is_searched_to_its_end(unit):
    """A search that is quadratic in 400 kB runs into the test's timeout."""
    line = unit * (400_000 // len(unit)) + f"\nhf_{BODY}"
    assert BODY not in Redactor()(line)


@given(st.binary(), st.binary())
def test_a_known_secret_never_survives(before, after):
    assert b"hunter22" not in Redactor(["hunter22"]).mask(before + b" hunter22" + after)
