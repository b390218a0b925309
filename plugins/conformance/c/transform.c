// Does what a record's key says, as cases.yaml expects. With no JSON library, it works on the text.

#define _GNU_SOURCE

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

typedef exports_headrace_plugin_transform_header_t header;
typedef exports_headrace_plugin_transform_list_record_t records;
typedef exports_headrace_plugin_transform_option_datum_t datum;
typedef exports_headrace_plugin_transform_outcome_t outcome;
typedef exports_headrace_plugin_transform_record_t record;

#define NAMED(name) EXPORTS_HEADRACE_PLUGIN_TRANSFORM_##name
#define SPAN(list) (int)(list).len, (const char *)(list).ptr
#define IS(list, word) ((list).len == strlen(word) && memcmp((list).ptr, word, (list).len) == 0)

// The config's one field and its closing brace.
static plugin_string_t label;

__attribute__((format(printf, 1, 2))) static plugin_string_t text(const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *made = NULL;
    int length = vasprintf(&made, pattern, arguments);
    va_end(arguments);
    return (plugin_string_t){(uint8_t *)made, length};
}

static void set(datum *part, uint8_t format, plugin_string_t bytes) {
    exports_headrace_plugin_transform_option_datum_free(part);
    *part = (datum){true, {format, {bytes.ptr, bytes.len}}};
}

static void add_header(record *to, plugin_string_t name, bool has_value, plugin_string_t value) {
    to->headers.ptr = realloc(to->headers.len ? to->headers.ptr : NULL, (to->headers.len + 1) * sizeof(header));
    to->headers.ptr[to->headers.len++] = (header){name, {has_value, {value.ptr, value.len}}};
}

static void add_record(records *to, record added) {
    to->ptr = realloc(to->ptr, (to->len + 1) * sizeof(record));
    to->ptr[to->len++] = added;
}

static void split(const record *input, records *parts) {
    const char *json = (const char *)input->value.val.bytes.ptr;
    for (int at = 1, start = 1, depth = 0; at < (int)input->value.val.bytes.len; at++) {
        depth += (json[at] == '[' || json[at] == '{') - (json[at] == ']' || json[at] == '}');
        if (((json[at] == ',' && depth == 0) || depth < 0) && at > start) {
            record part = {.topic = text("%.*s", SPAN(input->topic)), .timestamp = input->timestamp};
            set(&part.key, NAMED(FORMAT_TEXT), text("%.*s", SPAN(input->key.val.bytes)));
            set(&part.value, NAMED(FORMAT_JSON), text("%.*s", at - start, json + start));
            for (const header *it = input->headers.ptr; it < input->headers.ptr + input->headers.len; it++) {
                add_header(&part, text("%.*s", SPAN(it->name)), true, text("%.*s", SPAN(it->value.val)));
            }
            add_record(parts, part);
            start = at + 1;
        }
    }
}

static plugin_string_t describe(const record *input) {
    char *made = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&made, &length);
    fprintf(out, "%.*s %d %lld ", SPAN(input->topic), input->partition, input->offset);
    input->timestamp.is_some ? fprintf(out, "%lld ", input->timestamp.val) : fputs("none ", out);
    bool is_json = input->value.is_some && input->value.val.format == NAMED(FORMAT_JSON);
    is_json ? fprintf(out, "json:%zu", input->value.val.bytes.len) : fputs("null", out);
    for (const header *it = input->headers.ptr; it < input->headers.ptr + input->headers.len; it++) {
        fprintf(out, " %.*s:", SPAN(it->name));
        it->value.is_some ? fprintf(out, "%zu", it->value.val.len) : fputs("null", out);
    }
    fclose(out);
    return (plugin_string_t){(uint8_t *)made, length};
}

static void stamp(record *input) {
    size_t kept = 0;
    for (header *it = input->headers.ptr; it < input->headers.ptr + input->headers.len; it++) {
        if (IS(it->name, "set")) {
            set(&input->key, NAMED(FORMAT_TEXT), text("stamped by %.*s", SPAN(it->value.val)));
        }
        if (IS(it->name, "set") || IS(it->name, "gone")) {
            exports_headrace_plugin_transform_header_free(it);
        } else {
            input->headers.ptr[kept++] = *it;
        }
    }
    input->headers.len = kept;
    add_header(input, text("set"), true, text("new"));
    add_header(input, text("kept"), false, (plugin_string_t){0});
    input->timestamp.val++;
}

static void speak(void) {
    plugin_string_t string;
    plugin_string_set(&string, "logged this");
    headrace_plugin_host_log(HEADRACE_PLUGIN_HOST_LEVEL_ERROR, &string);
    puts("printed this");
    fflush(stdout);
    plugin_string_set(&string, "spoken");
    headrace_plugin_host_count(&string, 2);
}

// Returns whether the key asks for a change in place.
static bool change(record *input, plugin_list_u8_t key) {
    plugin_list_u8_t value = input->value.val.bytes;
    if (IS(key, "edit")) {
        uint8_t *edited = realloc(value.ptr, value.len + label.len);
        edited[value.len - 1] = ',';
        memcpy(edited + value.len, label.ptr, label.len);
        input->value.val.bytes = (plugin_list_u8_t){edited, value.len + label.len};
    } else if (IS(key, "route")) {
        plugin_string_t routed = text("%.*s-routed", SPAN(input->topic));
        plugin_string_free(&input->topic);
        input->topic = routed;
    } else if (IS(key, "describe")) {
        set(&input->value, NAMED(FORMAT_TEXT), describe(input));
    } else if (IS(key, "stamp")) {
        stamp(input);
    } else if (IS(key, "clear")) {
        exports_headrace_plugin_transform_option_datum_free(&input->key);
        exports_headrace_plugin_transform_option_datum_free(&input->value);
        input->key.is_some = input->value.is_some = input->timestamp.is_some = false;
    } else if (IS(key, "reverse")) {
        for (uint8_t *low = value.ptr, *high = low + value.len - 1; low < high; low++, high--) {
            uint8_t byte = *low;
            *low = *high;
            *high = byte;
        }
        input->value.val.format = NAMED(FORMAT_BYTES);
    } else {
        return false;
    }
    return true;
}

bool exports_headrace_plugin_transform_configure(plugin_string_t *config, plugin_string_t *error) {
    const char *start = "{\"label\":\"";
    if (config->len < strlen(start) || memcmp(config->ptr, start, strlen(start)) != 0) {
        plugin_string_dup(error, "label is missing");
        return false;
    }
    label = (plugin_string_t){config->ptr + 1, config->len - 1};
    return true;
}

void exports_headrace_plugin_transform_apply(record *input, outcome *result) {
    plugin_list_u8_t key = input->key.is_some ? input->key.val.bytes : (plugin_list_u8_t){0};
    assert(!IS(key, "panic") && "told to panic");
    *result = (outcome){.tag = NAMED(OUTCOME_REPLACE)};
    if (change(input, key)) {
        add_record(&result->val.replace, *input);
        return;
    }
    if (IS(key, "split")) {
        split(input, &result->val.replace);
    } else if (IS(key, "reject")) {
        *result = (outcome){.tag = NAMED(OUTCOME_REJECT), .val.reject = text("told to reject")};
    } else if (!IS(key, "drop")) {
        result->tag = NAMED(OUTCOME_KEEP);
    }
    if (IS(key, "speak")) {
        speak();
    }
    exports_headrace_plugin_transform_record_free(input);
}
