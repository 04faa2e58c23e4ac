"""Holds the server's types, the flat options and the command's flags to the proto."""

from dataclasses import fields
from inspect import signature
from typing import get_args

import pytest

from shortlist import request as plain
from shortlist.cli.commands import Kind, generate
from shortlist.cli.request_options import RequestOptions
from shortlist.constraints.kinds import KINDS
from shortlist.request import Request
from shortlist.scoring.select import DEFAULT_METHODS, SCORERS
from shortlist.server.settings import ModelSettings
from shortlist_client import Options
from shortlist_client.v1 import shortlist_pb2 as pb


def names(message):
    return set(message.DESCRIPTOR.fields_by_name)


def own_names(dataclass):
    return {field.name for field in fields(dataclass)}


KIND_NAMES = names(pb.Constraint) - {"describe"}
FLAT_KINDS = KIND_NAMES - {"json_schema"} | {"schema"}
FLAT = names(pb.GenerateRequest) - {"text", "chat", "sampling", "constraint", "selection"}
IN_CHAT = names(pb.Chat) - {"messages"}
FLAT |= (
    IN_CHAT
    | names(pb.Sampling)
    | names(pb.Selection)
    | FLAT_KINDS
    | {"system", "raw", "slots", "describe", "tool_choice", "parallel_tool_calls"}
)


@pytest.mark.parametrize(
    "name",
    [
        *("Escalate", "Message", "Mirostat", "Reasoning", "Sampling", "Selection"),
        *("Ranker", "Reader", "Tagger", "Classifier"),
    ],
)
def test_each_part_of_a_request_has_its_declaration(name):
    assert own_names(getattr(plain, name)) == names(getattr(pb, name))


def test_each_field_kind_and_method_has_its_declaration():
    elsewhere = {"prompt", "describe", "tools", "texts", "is_piece", *IN_CHAT}
    elsewhere |= names(pb.ExtractRequest)
    only_http = {"counts_reasoning", "prompt_ids", "echo", "may_fall_back"}
    assert own_names(Request) - elsewhere - only_http == names(pb.GenerateRequest) - {
        "text",
        "chat",
    }
    assert {*KINDS, "tools"} == KIND_NAMES == DEFAULT_METHODS.keys() - {"none"}
    assert {f"SELECTION_METHOD_{s.name.upper()}" for s in SCORERS} >= {
        *pb.SelectionMethod.keys()[1:]
    }


def test_each_field_is_a_flat_option():
    assert {*Options.__annotations__, "schema"} == FLAT


def test_each_flat_option_is_a_flag():
    flags = {name.removesuffix("_file") for name in own_names(RequestOptions)}
    flags |= own_names(ModelSettings) & {"model"}
    flags |= signature(generate).parameters.keys() & {"partials"}  # No other command streams.
    mirostat = {f"mirostat_{name}" for name in names(pb.Mirostat)}
    assert flags == FLAT - {"mirostat", "slots"} | mirostat | {
        "choice_descriptions",
        "escalate_below",
        "task",
    }
    assert set(get_args(Kind)) == FLAT_KINDS
