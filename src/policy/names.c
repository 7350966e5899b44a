/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "policy/names.h"

#include "base/program.h"
#include "policy/file.h"
#include "policy/spelling.h"

#include <errno.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SUFFIX ".yaml"

/* A file that is out of reach, or a link that leads nowhere, must not give way to another policy. */
static bool is_absent(const char *path) {
	struct stat status;
	return lstat(path, &status) < 0 && (errno == ENOENT || errno == ENOTDIR);
}

bool policy_is_name(const char *folder, const char *text) {
	const char *dot = strrchr(text, '.');
	if (!*text || *text == '.' || strchr(text, '/') ||
	    (dot && word_index(dot, WORDS(SUFFIX, ".yml", ".json")) >= 0))
		return false;
	AUTO_FREE char *path = path_from(folder, text);
	struct stat status;
	return lstat(path, &status) < 0 || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}

char *policy_presets_folder(void) {
	char *built = program_path("presets");
	if (!is_absent(built))
		return built;
	free(built);
	AUTO_FREE char *installed = program_path(PRESETS_FROM_LIBEXEC);
	return realpath(installed, NULL) ?: must_copy(installed);
}

char *policy_find(const struct config *config, const char *name) {
	char *path = must_format("%s/%s" SUFFIX, config->policy_dir, name);
	/* If the folder is lost, a preset may allow more than the file that it hid. */
	if (!is_absent(path) || (config->policy_dir_given && access(config->policy_dir, F_OK) < 0))
		return path;
	free(path);
	AUTO_FREE char *presets = policy_presets_folder();
	path = must_format("%s/%s" SUFFIX, presets, name);
	if (!is_absent(path))
		return path;
	free(path);
	return NULL;
}

void policy_report_unknown(const struct config *config, const char *name, const struct place *at) {
	AUTO_FREE char *presets = policy_presets_folder(), *pattern = must_format("%s/*" SUFFIX, presets);
	AUTO_FREE char *known = NULL;
	glob_t found = { 0 };
	glob(pattern, 0, NULL, &found);
	EACH(path, found.gl_pathv, found.gl_pathc) {
		*strrchr(*path, '.') = '\0';
		list_word(&known, strrchr(*path, '/') + 1);
	}
	globfree(&found);
	AUTO_FREE char *remedy =
		must_format("give a file's path, make %s/%.80s" SUFFIX ", or use a preset: %s",
	                    config->policy_dir, name, known ?: "none is installed");
	report_error(at, remedy, "there is no file, policy or preset named \"%.80s\"", name);
}
