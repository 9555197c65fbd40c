def test_models(client, loaded):
    [listed] = client.models.list()

    assert (listed.id, listed.object, listed.max_model_len) == (loaded.name, "model", 2048)
    assert client.models.retrieve("owner/any-name") == listed


def test_health(http):
    assert http.get("/health").json() == {"status": "ok"}


def test_tokenize_in_vllms_shape(http):
    reply = http.post("/tokenize", json={"prompt": "Red fox<|im_end|>", "return_token_strs": True})

    assert reply.json() == {
        "count": 3,
        "max_model_len": 2048,
        "tokens": [12869, 16438, 2],
        "token_strs": ["Red", " fox", "<|im_end|>"],
    }


def test_tokenize_in_llama_cpps_shape(http):
    def tokens(**body):
        return http.post("/tokenize", json=body).json()["tokens"]

    assert http.post("/tokenize", json={"content": ""}).json() == {"tokens": []}
    assert tokens(content="<|im_end|>") == [2]
    assert 2 not in tokens(content="<|im_end|>", parse_special=False)
    assert tokens(content="a 🦊", with_pieces=True)[:2] == [
        {"id": 81, "piece": "a"},
        {"id": 15107, "piece": [32, 240, 159]},
    ]


def test_detokenize_answers_both_clients(http):
    reply = http.post("/detokenize", json={"tokens": [74, 95, 26547, 3680, 253, 15107, 116, 228]})

    assert reply.json() == {"prompt": "Zoë saw a 🦊", "content": "Zoë saw a 🦊"}
    assert http.post("/detokenize", json={"tokens": [49152]}).status_code == 400


def test_tokenize_needs_exactly_one_text(http):
    for body in ({}, {"prompt": "a", "content": "b"}):
        assert http.post("/tokenize", json=body).status_code == 400


def test_tokenizer_info_has_what_lm_eval_reads(http):
    info = http.get("/tokenizer_info").json()

    assert (info["bos_token"], info["eos_token"]) == ("<|im_start|>", "<|im_end|>")
    assert "add_generation_prompt" in info["chat_template"]
