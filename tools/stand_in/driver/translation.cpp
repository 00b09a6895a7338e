// Talks to the translator, a Python process that lives as long as this one.
#include <elf.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "driver.h"

namespace {

// The build writes the command line.
const char *const COMMAND[] = {
#include "translator_command.inc"
    nullptr};

class Translator {
    int socket;
    pid_t process;

    template <class Transfer>
    void repeat(size_t nbytes, Transfer transfer) {
        for (size_t at = 0; at < nbytes;) {
            ssize_t moved = transfer(at);
            if (moved < 0 && errno == EINTR) continue;
            REQUIRE(moved > 0, OPERATING_SYSTEM, "the translator has ended");
            at += moved;
        }
    }

public:
    Translator() {
        int ends[2];
        REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends),
                OPERATING_SYSTEM, "cannot reach the translator: %s",
                std::strerror(errno));
        posix_spawn_file_actions_t actions;
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        // Start it in its own process group, so that it does not get the terminal's
        // Ctrl-C.
        posix_spawnattr_t attributes;
        posix_spawnattr_init(&attributes);
        posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
        int error = posix_spawn(&process, COMMAND[0], &actions, &attributes,
                                const_cast<char **>(COMMAND), environ);
        posix_spawnattr_destroy(&attributes);
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
        socket = ends[0];
        if (error) close(socket);
        REQUIRE(!error, OPERATING_SYSTEM, "cannot start %s: %s", COMMAND[0],
                std::strerror(error));
    }

    ~Translator() {
        close(socket);
        waitpid(process, nullptr, 0);
    }

    void write(const void *data, size_t nbytes) {
        repeat(nbytes, [&](size_t at) {
            return send(socket, static_cast<const u8 *>(data) + at, nbytes - at,
                        MSG_NOSIGNAL);
        });
    }

    void read(void *data, size_t nbytes) {
        repeat(nbytes, [&](size_t at) {
            return recv(socket, static_cast<u8 *>(data) + at, nbytes - at, 0);
        });
    }
};

// The caller gives no size, so find where the cubin's ELF tables of sections and
// segments end. They are the last things in the file.
u32 size_of_cubin(const void *cubin) {
    REQUIRE(!std::strncmp(static_cast<const char *>(cubin), ELFMAG, SELFMAG),
            INVALID_IMAGE, "the image is not a cubin, and only those load here");
    Elf64_Ehdr header;
    std::memcpy(&header, cubin, sizeof header);
    return std::max(header.e_shoff + header.e_shnum * header.e_shentsize,
                    header.e_phoff + header.e_phnum * header.e_phentsize);
}

}  // namespace

std::string translate(const void *cubin) {
    static std::mutex mutex;
    static Translator *translator;
    std::lock_guard lock(mutex);
    u32 nbytes = size_of_cubin(cubin);
    struct {
        u32 code, nbytes;
    } reply;
    std::string text;
    try {
        if (!translator) translator = new Translator;
        translator->write(&nbytes, sizeof nbytes);
        translator->write(cubin, nbytes);
        translator->read(&reply, sizeof reply);
        text.resize(reply.nbytes);
        translator->read(text.data(), text.size());
    } catch (const Failure &) {
        delete translator;
        translator = nullptr;
        throw;
    }
    if (reply.code) throw Failure{CUresult(reply.code), text};
    return text;
}
