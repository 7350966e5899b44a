/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "core/containers.h"

#include "base/name.h"

static const char *this_boot(void) {
	static struct words id;
	if (!*id.text)
		id = file_words("/proc/sys/kernel/random/boot_id");
	return id.text;
}

void container_set_port(json_t *container, unsigned port) {
	put_number(container, "port", port);
	put_text(container, "boot", this_boot());
}

struct container_config *container_from(json_t *container) {
	json_t *published = json_object_get(container, "published");
	if (!container)
		return NULL;
	struct container_config *out =
		must_alloc(sizeof *out + json_array_size(published) * sizeof *out->published);
	if (strcmp(get_text(container, "boot"), this_boot()) == 0)
		out->port = (unsigned)get_number(container, "port");
	text_copy(out->project, sizeof out->project, get_text(container, "project"));
	JSON_EACH(name, json_object_get(container, "names")) {
		const struct cursor text = { (const uint8_t *)json_string_value(name),
			                     json_string_length(name) };
		/* The first keeps its place even if it is no host name. */
		if (out->name_count < CONTAINER_NAMES &&
		    ((text.left && name_read(text, out->names[out->name_count])) || !out->name_count))
			out->name_count++;
	}
	JSON_EACH(entry, published) {
		struct published *each = &out->published[out->published_count++];
		if (!address_parse(get_text(entry, "address"), &each->address))
			each->address = (struct address){ 0 };
		each->port = (struct port){ (uint16_t)get_number(entry, "port"),
			                    (uint8_t)get_number(entry, "protocol") };
	}
	return out;
}
