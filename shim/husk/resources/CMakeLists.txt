find_package(prometheus-cpp REQUIRED)
ramet_library(husk_resources DEPS control husk_base husk_host)
target_link_libraries(husk_resources PRIVATE prometheus-cpp::core)
