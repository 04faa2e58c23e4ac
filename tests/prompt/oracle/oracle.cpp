// llama.cpp's own rendering of a conversation, and its reading of a reply: a line of JSON for each.

#include <iostream>

#include "chat.h"

static common_json answer(const common_json &question) {
    common_chat_templates_ptr templates = common_chat_templates_init(
        nullptr, question.at("template"), question.at("bos_token"), question.at("eos_token"));
    common_chat_templates_inputs inputs;
    inputs.messages = common_chat_msgs_parse_oaicompat(question.at("messages"));
    inputs.tools = common_chat_tools_parse_oaicompat(question.at("tools"));
    inputs.parallel_tool_calls = true;
    inputs.enable_thinking = question.at("reasoning").get<bool>();
    inputs.reasoning_format = COMMON_REASONING_FORMAT_DEEPSEEK;
    for (const auto &[name, value] : question.at("switches").items())
        inputs.chat_template_kwargs[name] = value.dump();
    common_chat_params chat = common_chat_templates_apply(templates.get(), inputs);
    common_json result = {{"prompt", chat.prompt}};

    // The whole of what the model has read and written, if that starts with the prompt.
    std::string transcript = question.at("transcript");
    if (transcript.rfind(chat.prompt, 0) == 0) {
        common_chat_parser_params parser(chat);
        parser.reasoning_format = inputs.reasoning_format;
        parser.parser.load(chat.parser);
        common_chat_msg reply =
            common_chat_parse(transcript.substr(chat.prompt.size()), true, parser);
        result["reasoning"] = reply.reasoning_content;
        result["content"] = reply.content;
        result["calls"] = common_json::array();
        for (const common_chat_tool_call &call : reply.tool_calls)
            result["calls"].push_back({{"name", call.name}, {"arguments", call.arguments}});
    }
    return result;
}

int main() {
    for (std::string line; std::getline(std::cin, line);) {
        try {
            std::cout << answer(common_json::parse(line)).dump() << std::endl;
        } catch (const std::exception &error) {
            std::cout << common_json({{"error", error.what()}}).dump() << std::endl;
        }
    }
}
